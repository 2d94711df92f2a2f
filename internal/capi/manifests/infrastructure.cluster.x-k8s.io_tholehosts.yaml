---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
  name: tholehosts.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: TholeHost
    listKind: TholeHostList
    plural: tholehosts
    singular: tholehost
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .spec.claim.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.claim.machine
      name: Machine
      type: string
    - jsonPath: .status.cpus
      name: CPUs
      type: integer
    - jsonPath: .status.memory
      name: Memory
      type: string
    - jsonPath: .spec.address
      name: Address
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.version
      name: Version
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: TholeHost is a Linux host that the machines of its namespace
          may use. "thole capi register" prints it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: TholeHostSpec says how to reach a host, and who has it.
            properties:
              address:
                description: address is the IP address at which the management cluster
                  reaches the host's port 50000.
                maxLength: 45
                type: string
                x-kubernetes-validations:
                - message: must be an IP address
                  rule: isIP(self)
              claim:
                description: claim is set by the provider, from when a machine takes
                  the host until the host is clean again.
                properties:
                  cluster:
                    type: string
                  id:
                    description: id is in the TholeMachine's spec too, and on the
                      host once that has a config.
                    pattern: ^[0-9A-Za-z-]{1,64}$
                    type: string
                  machine:
                    type: string
                  released:
                    description: released has the host reset, and all of the cluster's
                      data on it deleted.
                    type: boolean
                  tholeMachine:
                    type: string
                required:
                - id
                type: object
              cordoned:
                description: cordoned keeps new machines off the host. A machine that
                  has it keeps it.
                type: boolean
              credentialSecret:
                description: credentialSecret names the Secret that has the pool's
                  credential for this host.
                minLength: 1
                type: string
              failureDomain:
                description: failureDomain is matched with that of a Machine that
                  has one.
                type: string
              providerID:
                description: providerID names the host. That of a Node on it is this
                  one, a slash and the claim's ID.
                maxLength: 512
                type: string
                x-kubernetes-validations:
                - message: another host has this name; register this one with --name
                  rule: self == oldSelf
            required:
            - address
            - credentialSecret
            - providerID
            type: object
          status:
            description: TholeHostStatus is what the host last answered.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              cpus:
                format: int32
                type: integer
              hostname:
                type: string
              memory:
                anyOf:
                - type: integer
                - type: string
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              state:
                description: HostState sums up a host. The condition Ready has the
                  reason.
                enum:
                - Available
                - Unavailable
                - Cordoned
                - Claimed
                - Releasing
                type: string
              version:
                description: version is Thole's.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
