# A raydent cluster on AWS. Deploy deploy/aws.yaml first, then run `ray up cluster.yaml` in this folder.
# docs/cluster.md has every step.

cluster_name: raydent  # The head's role may only manage instances of this name.
auth_mode: token
max_workers: 44
upscaling_speed: 4.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1  # The region of the buckets and of the stack.
  cache_stopped_nodes: false  # So that `ray down` terminates the head, and its disk goes with it.

auth:
  ssh_user: ubuntu

head_node_type: head

# Each launch template brings an image and the security group. With no group of ours, Ray would
# make one that opens SSH to the world; with no template, `ray up` fails instead.
available_node_types:
  head:
    resources: {CPU: 0}  # The head runs the driver, so no scan may exhaust its memory.
    node_config:
      InstanceType: m7i.2xlarge
      LaunchTemplate: {LaunchTemplateName: raydent-cpu, Version: $Latest}
      IamInstanceProfile: {Name: raydent-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

  cpu:
    min_workers: 1
    max_workers: 40
    resources: {}
    node_config:
      InstanceType: m7i.4xlarge  # 16 CPUs with bfloat16, and 4 GB each for CBCT volumes.
      InstanceMarketOptions: {MarketType: spot}
      LaunchTemplate: {LaunchTemplateName: raydent-cpu, Version: $Latest}
      IamInstanceProfile: {Name: raydent-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disks

  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6.2xlarge  # One NVIDIA L4 and 8 CPUs.
      InstanceMarketOptions: {MarketType: spot}
      LaunchTemplate: {LaunchTemplateName: raydent-gpu, Version: $Latest}
      IamInstanceProfile: {Name: raydent-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disks

# Named one by one, so that scans and results kept in the checkout stay on this machine.
file_mounts:
  ~/checkout/raydent: raydent
  ~/checkout/jobs: jobs
  ~/checkout/pyproject.toml: pyproject.toml
  ~/checkout/constraints.txt: constraints.txt
  ~/checkout/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  - cloud-init status --wait || true
  - sudo apt-get update -q && sudo apt-get -o DPkg::Lock::Timeout=600 install -qy python3-venv
  - python3 -m venv ~/venv
  # In one call, because s3fs pins the botocore on which the autoscaler's boto3 depends.
  - ~/venv/bin/pip install -q -c ~/checkout/constraints.txt ~/checkout 'ray==2.61.0' boto3
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
head_setup_commands: []  # Ray's default installs a boto3 that s3fs does not accept.

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
