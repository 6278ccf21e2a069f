AWSTemplateFormatVersion: "2010-09-09"
Description: The roles, security group and launch templates that raydent's cluster.yaml names.

Parameters:
  ArchiveBucket:
    Type: String
    Description: Holds the scans and labels. The cluster may only read it.
  ResultsBucket:
    Type: String
    Description: Holds results, datasets and models.
  ResultsPrefix:
    Type: String
    Default: raydent/
    AllowedPattern: ".+/"
    Description: The one folder of ResultsBucket that the cluster may write to.
  VpcId:
    Type: AWS::EC2::VPC::Id
    Description: A VPC with public subnets, such as the default one.
  SshFrom:
    Type: String
    Description: The addresses from which `ray up` is run, such as 203.0.113.7/32.
    AllowedPattern: '([0-9]{1,3}\.){3}[0-9]{1,3}/(1[6-9]|2[0-9]|3[0-2])'
    ConstraintDescription: must be an IPv4 range no wider than /16
  # Both are Ubuntu 24.04, because every node must run the same Python.
  CpuImage:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
  GpuImage:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id

Resources:
  DataPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      ManagedPolicyName: raydent-data
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Without this right S3 answers "denied" where it means "no such file".
          - Sid: List
            Effect: Allow
            Action: [s3:ListBucket]
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${ArchiveBucket}
              - Fn::Sub: arn:${AWS::Partition}:s3:::${ResultsBucket}
          - Sid: ReadArchive
            Effect: Allow
            Action: [s3:GetObject]
            Resource:
              Fn::Sub: arn:${AWS::Partition}:s3:::${ArchiveBucket}/*
          - Sid: WriteResults
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource:
              Fn::Sub: arn:${AWS::Partition}:s3:::${ResultsBucket}/${ResultsPrefix}*

  AutoscalerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      ManagedPolicyName: raydent-autoscaler
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: Look
            Effect: Allow
            Action: [ec2:DescribeInstances, ec2:DescribeInstanceTypes]
            Resource: "*"
          - Sid: LaunchClusterNodes
            Effect: Allow
            Action: [ec2:RunInstances]
            Resource:
              Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {aws:RequestTag/ray-cluster-name: raydent}
          - Sid: UseWhatALaunchNeeds
            Effect: Allow
            Action: [ec2:RunInstances]
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}::image/${CpuImage}
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}::image/${GpuImage}
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${CpuTemplate}
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${GpuTemplate}
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${Nodes}
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          - Sid: TagAtLaunch
            Effect: Allow
            Action: [ec2:CreateTags]
            Resource: "*"
            Condition:
              StringEquals: {ec2:CreateAction: RunInstances}
          - Sid: ManageClusterNodes
            Effect: Allow
            Action: [ec2:CreateTags, ec2:TerminateInstances]
            Resource: "*"
            Condition:
              StringEquals: {ec2:ResourceTag/ray-cluster-name: raydent}
          - Sid: GiveWorkersTheirRole
            Effect: Allow
            Action: [iam:PassRole]
            Resource:
              Fn::GetAtt: [WorkerRole, Arn]
          # EC2 makes this role on an account's first spot request.
          - Sid: FirstSpotRequest
            Effect: Allow
            Action: [iam:CreateServiceLinkedRole]
            Resource: "*"
            Condition:
              StringEquals: {iam:AWSServiceName: spot.amazonaws.com}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [Ref: DataPolicy, Ref: AutoscalerPolicy]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [Ref: DataPolicy]

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: raydent-head
      Roles: [Ref: HeadRole]

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: raydent-worker
      Roles: [Ref: WorkerRole]

  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: raydent nodes, which accept each other and SSH from one range
      VpcId: {Ref: VpcId}
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}

  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {Ref: Nodes}
      SourceSecurityGroupId: {Ref: Nodes}
      IpProtocol: "-1"

  CpuTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: raydent-cpu
      LaunchTemplateData:
        ImageId: {Ref: CpuImage}
        SecurityGroupIds: [Ref: Nodes]

  GpuTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: raydent-gpu
      LaunchTemplateData:
        ImageId: {Ref: GpuImage}
        SecurityGroupIds: [Ref: Nodes]
