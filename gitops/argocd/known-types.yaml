# Has Argo CD compare quantities as Kubernetes does, so that 0.5 in Git equals the stored 500m.
- {field: spec.storage.size, type: core/Quantity}
- {field: spec.storage.autoGrow.limit, type: core/Quantity}
- {field: spec.resources, type: core/v1/ResourceRequirements}
- {field: spec.pod.env, type: core/v1/EnvVar}
- {field: spec.pod.sidecars, type: core/v1/Container}
- {field: spec.pod.volumes, type: core/v1/Volume}
- {field: spec.pooler.resources, type: core/v1/ResourceRequirements}
