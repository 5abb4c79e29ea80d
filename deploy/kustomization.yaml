# kubectl apply -k deploy. It needs KEDA, and the Secret that docs/deployment.md describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: metamesh

images:
  - name: metamesh
    # Where you pushed the image.
    newName: metamesh
    newTag: 0.3.0

resources:
  - kubernetes/servers.yaml
  - kubernetes/network.yaml
  - kubernetes/workers.yaml
  - kubernetes/scaling.yaml

# A change to one of these files restarts the pods that read it.
configMapGenerator:
  - {name: nats, files: [nats/nats.conf]}
  - {name: redis, files: [redis/redis.conf]}

# A Secret, as it may hold tokens. It keeps its name, so running workers reload it.
secretGenerator:
  - {name: metamesh-settings, files: [metamesh.toml], options: {disableNameSuffixHash: true}}
