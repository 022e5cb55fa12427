apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: lab.local/tmpfs
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: fixed
provisioner: lab.local/tmpfs
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: false
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: disk
provisioner: lab.local/xfs
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
# Only ext4 turns read-only on an error. Growing it while it is mounted needs a capability that the machine may lack.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: disk-ext4
provisioner: lab.local/ext4
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: false
