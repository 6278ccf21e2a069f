# One `raydent annotate` on Kubernetes, with KubeRay 1.6 or later. See docs/cluster.md.
# Set the two S3 paths and the image. The service account needs the raydent-data policy of aws.yaml.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raydent-annotate
spec:
  entrypoint: raydent annotate s3://my-archive/scans s3://my-results/raydent/run --address auto
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: raydent
          containers:
            - name: head
              image: &image registry.example.com/raydent:0.1.0
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 40
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: raydent
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "14", memory: 56Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: raydent
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
