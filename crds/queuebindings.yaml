apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queuebindings.sqsbridge.io
spec:
  group: sqsbridge.io
  names:
    kind: QueueBinding
    plural: queuebindings
    shortNames:
    - qb
    singular: queuebinding
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.pollers
      name: Pollers
      type: integer
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.eventsPerSecond
      name: Rate
      type: integer
    - jsonPath: .status.limitedBy
      name: Limited By
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.function.replicas
      name: Function Pods
      priority: 1
      type: integer
    - jsonPath: .status.function.sizedBy
      name: Sized By
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          QueueBinding delivers an SQS queue's messages to an HTTP function, as a Lambda
          event source mapping does.
        properties:
          spec:
            description: Which queue to read, which function to call with its messages, and how.
            properties:
              auth:
                description: |-
                  The AWS identity of the pollers. By default, whatever IRSA or Pod Identity gives to the
                  ServiceAccount named in status.serviceAccountName.
                nullable: true
                properties:
                  assumeRole:
                    description: A role to assume with the identity above, such as one in the queue's account.
                    nullable: true
                    properties:
                      arn:
                        description: The role's ARN.
                        maxLength: 2048
                        pattern: ^arn:aws[-a-z]*:iam::[0-9]+:role/.+$
                        type: string
                      externalId:
                        description: The external id that the role's trust policy asks for.
                        maxLength: 1224
                        nullable: true
                        type: string
                    required:
                    - arn
                    type: object
                  secretRef:
                    description: |-
                      A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, optionally, AWS_SESSION_TOKEN.
                      Changed keys are used without a restart.
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  serviceAccountName:
                    description: >-
                      An existing ServiceAccount for the pods, in place of the one made for the
                      binding.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                type: object
              batchSize:
                description: |-
                  The most messages in one call, from 1 to 10000. Above 10 needs a batchingWindow.
                  The default is 10, or 1 with target.format Message or target.invocation Event.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                nullable: true
                type: integer
              batchingWindow:
                default: 0s
                description: How long a batch may wait to fill, counted from its first message. Up to 5m.
                maxLength: 32
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be 5m or less
                  rule: duration(self) <= duration('5m')
              deadLetter:
                description: Where hopeless messages go, and which replies mark them.
                nullable: true
                properties:
                  onStatus:
                    description: >-
                      HTTP statuses that dead-letter a message at once. A batch that gets one is
                      tried singly first.
                    items:
                      format: int32
                      type: integer
                    maxItems: 200
                    type: array
                    x-kubernetes-validations:
                    - message: must be from 400 to 599, and not the refusals 429 and 503
                      rule: self.all(s, s >= 400 && s <= 599 && s != 429 && s != 503)
                  queue:
                    description: >-
                      A queue of the same type as the source. The default is the target of the
                      source's redrive policy.
                    nullable: true
                    properties:
                      arn:
                        description: The queue's ARN, such as arn:aws:sqs:eu-west-1:111122223333:orders.
                        maxLength: 256
                        nullable: true
                        pattern: ^arn:aws[-a-z]*:sqs:[-a-z0-9]+:[0-9]+:[-_a-zA-Z0-9]+(\.fifo)?$
                        type: string
                      endpoint:
                        description: >-
                          Where to send SQS calls instead, such as http://localstack:4566. Never used for
                          STS.
                        maxLength: 1024
                        nullable: true
                        pattern: ^https?://[^/@?#\s]+([/?][^#\s]*)?$
                        type: string
                      region:
                        description: >-
                          The AWS Region, for a url that does not show one. Such a url defaults to
                          us-east-1.
                        maxLength: 63
                        nullable: true
                        pattern: ^[-a-z0-9]+$
                        type: string
                      url:
                        description: |-
                          The queue's URL, such as https://sqs.eu-west-1.amazonaws.com/111122223333/orders. A URL on a
                          VPC endpoint or an emulator is called at that host.
                        maxLength: 1024
                        nullable: true
                        pattern: ^https?://[^/@?#\s]+(/[^/?#\s]+)+/[-_a-zA-Z0-9]+(\.fifo)?/?$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of url and arn
                      rule: has(self.url) != has(self.arn)
                type: object
              filters:
                description: >-
                  Up to 10 filters. When there are any, a message that matches none is DELETED,
                  with no call.
                items:
                  description: An event filter, as in Lambda's FilterCriteria.
                  properties:
                    pattern:
                      description: "An EventBridge pattern as JSON text, such as '{\"body\": {\"kind\": [\"order\"]}}'."
                      maxLength: 4096
                      type: string
                  required:
                  - pattern
                  type: object
                maxItems: 10
                type: array
              limits:
                description: >-
                  Exact ceilings on the load that the function sees. A binding with any limit
                  runs in one pod.
                nullable: true
                properties:
                  concurrency:
                    description: The most calls open at once. Lambda calls this maximum concurrency.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  concurrencyPerEndpoint:
                    description: >-
                      The most calls open at once on each pod of the target. A target.url is one
                      endpoint.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  messagesPerSecond:
                    description: The most messages sent in any one second, retries included.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              logLevel:
                description: |-
                  How much the pollers log for this binding. At debug, each step of each message gets a line.
                  A change takes effect in seconds. The default is the pod's level, which is info.
                enum:
                - error
                - warn
                - info
                - debug
                - null
                nullable: true
                type: string
              pods:
                default:
                  minReplicas: 1
                description: Placement and resources of the poller pods.
                properties:
                  affinity:
                    description: As in a pod's spec.
                    nullable: true
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node matches the corresponding matchExpressions; the node(s)
                              with the highest sum are the most preferred.
                            items:
                              description: >-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: >-
                                    Weight associated with matching the corresponding nodeSelectorTerm, in the
                                    range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to an update), the system may or may not try to eventually evict the pod from
                              its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms. The terms are ORed.
                                items:
                                  description: >-
                                    A null or empty node selector term matches no objects. The requirements of them
                                    are ANDed. The TopologySelectorTerm type implements a subset of the
                                    NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: >-
                          Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                          node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node has pods which matches the corresponding podAffinityTerm;
                              the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to a pod label update), the system may or may not try to eventually evict the
                              pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: >-
                          Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                          the same node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the
                              anti-affinity expressions specified by this field, but it may choose a node that violates
                              one or more of the expressions. The node that is most preferred is the one with
                              the greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                              etc.), compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node has pods which matches the corresponding
                              podAffinityTerm; the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: >-
                                            matchExpressions is a list of label selector requirements. The requirements are
                                            ANDed.
                                          items:
                                            description: >-
                                              A label selector requirement is a selector that contains values, a key, and an
                                              operator that relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key that the selector applies to.
                                                type: string
                                              operator:
                                                description: >-
                                                  operator represents a key's relationship to a set of values. Valid operators
                                                  are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: >-
                                                  values is an array of string values. If the operator is In or NotIn, the values
                                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                                  array must be empty. This array is replaced during a strategic merge patch.
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: >-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                            "key", the operator is "In", and the values array contains only "value". The
                                            requirements are ANDed.
                                          type: object
                                      type: object
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                              requirements specified by this field cease to be met at some point during pod
                              execution (e.g. due to a pod label update), the system may or may not try to eventually
                              evict the pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                              satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: >-
                                        matchExpressions is a list of label selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: >-
                                          A label selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              operator represents a key's relationship to a set of values. Valid operators
                                              are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: >-
                                              values is an array of string values. If the operator is In or NotIn, the values
                                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                              array must be empty. This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: >-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                        "key", the operator is "In", and the values array contains only "value". The
                                        requirements are ANDed.
                                      type: object
                                  type: object
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add to the pods.
                    nullable: true
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add to the pods.
                    nullable: true
                    type: object
                  minReplicas:
                    default: 1
                    description: The fewest pods to run, from 1 to 100.
                    format: int32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod's spec.
                    nullable: true
                    type: object
                  pool:
                    description: |-
                      Bindings with the same pool name run together in the one pod of the Deployment NAME-sqs-pool.
                      They must agree on auth.serviceAccountName and on the other fields of pods.
                    maxLength: 54
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  priorityClassName:
                    description: As in a pod's spec.
                    nullable: true
                    type: string
                  resources:
                    description: |-
                      Replaces the default requests (5m and 24Mi, or 64Mi for a pool) and memory limit (512Mi), and those
                      of the chart. A pod holds messages in up to a quarter of its memory limit, which is 64Mi or more.
                    nullable: true
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  tolerations:
                    description: As in a pod's spec.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    nullable: true
                    type: array
                type: object
              queue:
                description: The queue to read.
                properties:
                  arn:
                    description: The queue's ARN, such as arn:aws:sqs:eu-west-1:111122223333:orders.
                    maxLength: 256
                    nullable: true
                    pattern: ^arn:aws[-a-z]*:sqs:[-a-z0-9]+:[0-9]+:[-_a-zA-Z0-9]+(\.fifo)?$
                    type: string
                  endpoint:
                    description: >-
                      Where to send SQS calls instead, such as http://localstack:4566. Never used for
                      STS.
                    maxLength: 1024
                    nullable: true
                    pattern: ^https?://[^/@?#\s]+([/?][^#\s]*)?$
                    type: string
                  region:
                    description: >-
                      The AWS Region, for a url that does not show one. Such a url defaults to
                      us-east-1.
                    maxLength: 63
                    nullable: true
                    pattern: ^[-a-z0-9]+$
                    type: string
                  url:
                    description: |-
                      The queue's URL, such as https://sqs.eu-west-1.amazonaws.com/111122223333/orders. A URL on a
                      VPC endpoint or an emulator is called at that host.
                    maxLength: 1024
                    nullable: true
                    pattern: ^https?://[^/@?#\s]+(/[^/?#\s]+)+/[-_a-zA-Z0-9]+(\.fifo)?/?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of url and arn
                  rule: has(self.url) != has(self.arn)
              reportBatchItemFailures:
                description: |-
                  How a 2xx reply is read. Unset, it is a success unless its body shows or hints at a failure. True
                  demands Lambda's partial batch response: empty, null, or a JSON object that lists any failures under
                  batchItemFailures. With false, only listed failures and function errors count.
                nullable: true
                type: boolean
              retry:
                description: >-
                  When a failed message comes back. Without it, after the queue's visibility
                  timeout.
                nullable: true
                properties:
                  backoff:
                    description: |-
                      Exponential doubles the delay at each try, Linear adds initialDelay, and Fixed keeps it.
                      Without it, the delay is the queue's visibility timeout.
                    enum:
                    - Exponential
                    - Linear
                    - Fixed
                    - null
                    nullable: true
                    type: string
                  initialDelay:
                    default: 5s
                    description: The delay after the first try, from 1s.
                    maxLength: 32
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  jitter:
                    default: Full
                    description: >-
                      Full picks a delay from 1s up to the computed one, Half from its upper half,
                      and None takes it as it is.
                    enum:
                    - Full
                    - Half
                    - None
                    type: string
                  maximumAttempts:
                    description: >-
                      A message that fails this many tries is dead-lettered. Without it, the queue's
                      redrive policy decides.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maximumDelay:
                    default: 15m
                    description: The longest delay, up to 12h.
                    maxLength: 32
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                type: object
                x-kubernetes-validations:
                - fieldPath: .initialDelay
                  message: must be 1s or more
                  rule: duration(self.initialDelay) >= duration('1s')
                - fieldPath: .maximumDelay
                  message: must be from initialDelay to 12h
                  rule: >-
                    duration(self.maximumDelay) >= duration(self.initialDelay) &&
                    duration(self.maximumDelay) <= duration('12h')
                - fieldPath: .backoff
                  message: >-
                    delays and jitter apply only with a backoff; set it to Exponential, Linear or
                    Fixed
                  rule: >-
                    has(self.backoff) || (self.initialDelay == '5s' && self.maximumDelay == '15m'
                    && self.jitter == 'Full')
              s3Payloads:
                description: >-
                  Replaces the pointer that one of AWS's extended clients has sent by its payload
                  from S3, before any filter.
                nullable: true
                properties:
                  buckets:
                    description: >-
                      The names of the buckets that may be read, up to 20. A message that points to
                      any other fails.
                    items:
                      pattern: ^[a-z0-9][-a-z0-9.]{1,61}[a-z0-9]$
                      type: string
                    maxItems: 20
                    minItems: 1
                    type: array
                  delete:
                    default: false
                    description: |-
                      Deletes an object once its message is processed and deleted. Leave it false if anything else reads the
                      same objects, such as a topic's other subscribers.
                    type: boolean
                required:
                - buckets
                type: object
              scaling:
                default:
                  maximumPollers: 200
                  minimumPollers: 2
                  pollersPerPod: 50
                description: Capacity, in pollers. One poller is 10 concurrent calls.
                properties:
                  maximumPollers:
                    default: 200
                    description: The most pollers over all pods, up to 10000.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                  minimumPollers:
                    default: 2
                    description: >-
                      Pollers held ready, from 1 to 200. Above 2, calls also ramp up to them without
                      waiting for replies.
                    format: int32
                    maximum: 200.0
                    minimum: 1.0
                    type: integer
                  pollersPerPod:
                    default: 50
                    description: The most pollers in one pod, up to 10000. More demand adds pods.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .maximumPollers
                  message: must not be less than minimumPollers
                  rule: self.maximumPollers >= self.minimumPollers
              suspend:
                default: false
                description: |-
                  Stops receives and calls within seconds, also while the rest of the spec is invalid. Messages in
                  hand stay hidden until it is false again, and one pod stays to report the backlog.
                type: boolean
              target:
                description: The function to call.
                properties:
                  caRef:
                    description: PEM certificates to trust for HTTPS, in place of the public roots.
                    nullable: true
                    properties:
                      configMapName:
                        description: The ConfigMap's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        default: ca.crt
                        description: The key that holds the certificates.
                        maxLength: 253
                        pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                        type: string
                    required:
                    - configMapName
                    type: object
                  format:
                    default: Lambda
                    description: |-
                      Lambda sends Lambda's SQS event. Message sends one raw body a call, with the X-Aws-Sqsd-*
                      headers of an Elastic Beanstalk worker, and the reply's status alone decides.
                    enum:
                    - Lambda
                    - Message
                    type: string
                  headers:
                    description: Headers to add to every call.
                    items:
                      description: An HTTP header.
                      properties:
                        name:
                          description: The header's name.
                          maxLength: 256
                          pattern: ^[-!#$%&'*+.^_`|~0-9a-zA-Z]+$
                          type: string
                        value:
                          description: The header's value.
                          maxLength: 1024
                          nullable: true
                          pattern: ^[^\x00-\x08\x0a-\x1f\x7f]*$
                          type: string
                        valueFrom:
                          description: Where to read the value. A changed value is used without a restart.
                          nullable: true
                          properties:
                            secretKeyRef:
                              description: One key of a Secret in the binding's namespace.
                              properties:
                                key:
                                  description: The key that holds the value.
                                  maxLength: 253
                                  pattern: ^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          required:
                          - secretKeyRef
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of value and valueFrom
                        rule: has(self.value) != has(self.valueFrom)
                      - fieldPath: .name
                        message: this header frames the request and cannot be set
                        rule: "!(self.name.lowerAscii() in ['connection', 'content-length', 'expect', 'te', 'trailer', 'transfer-encoding', 'upgrade'])"
                    maxItems: 20
                    type: array
                  invocation:
                    description: |-
                      With RequestResponse, the default, a message is deleted when its call has succeeded. With Event, a durable
                      host takes it over: it is deleted once its execution is stored, and the host dead-letters it if that fails.
                    enum:
                    - RequestResponse
                    - Event
                    - null
                    nullable: true
                    type: string
                  routing:
                    description: |-
                      Service calls the Service's own address. Pods calls the least busy of its ready endpoints.
                      The default is Service, or Pods with scale or limits.concurrencyPerEndpoint.
                    enum:
                    - Service
                    - Pods
                    - null
                    nullable: true
                    type: string
                  scale:
                    description: >-
                      Lets the controller scale the function's Deployment by the work there is, from
                      zero.
                    nullable: true
                    properties:
                      callsPerPod:
                        description: >-
                          How many calls one pod works on at once. It is required unless
                          limits.concurrencyPerEndpoint is set.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      deployment:
                        description: >-
                          A Deployment whose pods the Service selects. Nothing else may scale it, so
                          leave replicas out of its manifest.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      idleAfter:
                        default: 5m
                        description: >-
                          After this long with no work, the Deployment goes to minReplicas. From 1s to
                          24h.
                        maxLength: 32
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                        type: string
                        x-kubernetes-validations:
                        - message: must be from 1s to 24h
                          rule: duration(self) >= duration('1s') && duration(self) <= duration('24h')
                      maxReplicas:
                        description: The most pods, up to 10000.
                        format: int32
                        maximum: 10000.0
                        minimum: 1.0
                        type: integer
                      minReplicas:
                        default: 0
                        description: The fewest pods.
                        format: int32
                        maximum: 10000.0
                        minimum: 0.0
                        type: integer
                    required:
                    - deployment
                    - maxReplicas
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .maxReplicas
                      message: must not be less than minReplicas
                      rule: self.maxReplicas >= self.minReplicas
                  service:
                    description: A Service in the binding's namespace.
                    nullable: true
                    properties:
                      name:
                        description: The Service's name.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      path:
                        default: /
                        description: The path to POST to, with any query.
                        maxLength: 1024
                        pattern: ^/[^#\s]*$
                        type: string
                      port:
                        description: The name or number of one of the Service's ports. Optional when it has only one.
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a port name, or a number from 1 to 65535
                          rule: type(self) == string || (self >= 1 && self <= 65535)
                      scheme:
                        default: HTTP
                        description: HTTP or HTTPS. The certificate must be valid for NAME.NAMESPACE.svc.
                        enum:
                        - HTTP
                        - HTTPS
                        type: string
                    required:
                    - name
                    type: object
                  timeout:
                    default: 30s
                    description: How long one call may take, up to 11h. Messages stay hidden meanwhile.
                    maxLength: 32
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be above 0s and at most 11h
                      rule: duration(self) > duration('0s') && duration(self) <= duration('11h')
                  url:
                    description: Any http or https URL.
                    maxLength: 2048
                    nullable: true
                    pattern: ^https?://[^/@?#\s]+([/?][^#\s]*)?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of service and url
                  rule: has(self.service) != has(self.url)
                - fieldPath: .routing
                  message: Pods needs target.service
                  rule: has(self.service) || !has(self.routing) || self.routing == 'Service'
                - fieldPath: .caRef
                  message: applies only to an HTTPS target
                  rule: "!has(self.caRef) || (has(self.service) ? self.service.scheme == 'HTTPS' : has(self.url) && self.url.startsWith('https:'))"
                - fieldPath: .invocation
                  message: Event needs format Lambda
                  rule: "!has(self.invocation) || self.invocation != 'Event' || self.format == 'Lambda'"
                - fieldPath: .invocation
                  message: >-
                    with Event, some pod must be there to resume executions; set scale.minReplicas
                    to 1 or more
                  rule: "!has(self.invocation) || self.invocation != 'Event' || !has(self.scale) || self.scale.minReplicas > 0"
                - fieldPath: .scale
                  message: needs target.service
                  rule: has(self.service) || !has(self.scale)
              unwrapSns:
                default: false
                description: |-
                  Replaces an SNS envelope by the message and attributes inside it, before any filter.
                  Other messages pass untouched.
                type: boolean
            required:
            - queue
            - target
            type: object
            x-kubernetes-validations:
            - fieldPath: .batchSize
              message: a batch above 10 needs a batchingWindow of 1s or more
              rule: "!has(self.batchSize) || self.batchSize <= 10 || duration(self.batchingWindow) >= duration('1s')"
            - fieldPath: .batchSize
              message: target.format Message sends one message a call; remove batchSize
              rule: "!has(self.batchSize) || self.batchSize == 1 || self.target.format == 'Lambda'"
            - fieldPath: .pods.minReplicas
              message: limits are exact because one pod enforces them; remove minReplicas or the limits
              rule: >-
                self.pods.minReplicas == 1 || !has(self.limits) ||
                !(has(self.limits.concurrency) || has(self.limits.concurrencyPerEndpoint) ||
                has(self.limits.messagesPerSecond))
            - fieldPath: .target.invocation
              message: Event would run a FIFO group's messages side by side; use RequestResponse
              rule: "!has(self.target.invocation) || self.target.invocation != 'Event' || !(has(self.queue.url) ? self.queue.url : self.queue.arn).matches('[.]fifo/?$')"
            - fieldPath: .target.invocation
              message: >-
                with Event, a failed execution could not put a large payload in the dead-letter
                queue; use RequestResponse, or remove s3Payloads
              rule: "!has(self.s3Payloads) || !has(self.target.invocation) || self.target.invocation != 'Event'"
            - fieldPath: .pods.minReplicas
              message: a pool has one pod; remove minReplicas or the pool
              rule: self.pods.minReplicas == 1 || !has(self.pods.pool)
            - fieldPath: .pods.minReplicas
              message: every pod has a poller; lower it, or raise scaling.maximumPollers
              rule: self.pods.minReplicas <= self.scaling.maximumPollers
            - fieldPath: .limits.concurrencyPerEndpoint
              message: a ClusterIP hides its endpoints; set target.routing to Pods
              rule: "!has(self.limits) || !has(self.limits.concurrencyPerEndpoint) || !has(self.target.service) || !has(self.target.routing) || self.target.routing == 'Pods'"
            - fieldPath: .target.scale.callsPerPod
              message: >-
                say how many calls one pod works on at once, here or in
                limits.concurrencyPerEndpoint
              rule: "!has(self.target.scale) || has(self.target.scale.callsPerPod) || (has(self.limits) && has(self.limits.concurrencyPerEndpoint))"
            - fieldPath: .deadLetter.queue
              message: is the source queue itself; name another
              rule: "!has(self.deadLetter) || !has(self.deadLetter.queue) || (has(self.queue.url) ? self.queue.url : self.queue.arn) != (has(self.deadLetter.queue.url) ? self.deadLetter.queue.url : self.deadLetter.queue.arn)"
            - fieldPath: .deadLetter.queue
              message: must be FIFO if the source is, and standard if not; name another
              rule: "!has(self.deadLetter) || !has(self.deadLetter.queue) || (has(self.queue.url) ? self.queue.url : self.queue.arn).matches('[.]fifo/?$') == (has(self.deadLetter.queue.url) ? self.deadLetter.queue.url : self.deadLetter.queue.arn).matches('[.]fifo/?$')"
          status:
            default:
              observedGeneration: -1
            description: What the controller and the pollers last saw.
            nullable: true
            properties:
              backlog:
                description: Messages waiting in the queue, by SQS's last estimate.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: |-
                  Ready: the queue answered and the target resolves. Reconciling: a change is being rolled out.
                  Stalled: a person must act. Degraded: messages flow, but something is failing.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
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
              eventsPerSecond:
                description: Messages sent to the function each second.
                format: int64
                nullable: true
                type: integer
              function:
                description: The Deployment that target.scale scales.
                nullable: true
                properties:
                  deployment:
                    description: The Deployment's name.
                    type: string
                  message:
                    description: The same in a sentence.
                    type: string
                  readyReplicas:
                    description: Pods that are ready.
                    format: int32
                    type: integer
                  replicas:
                    description: Pods asked for.
                    format: int32
                    type: integer
                  sizedBy:
                    description: Why there are that many, in one word.
                    enum:
                    - Idle
                    - Demand
                    - RecentDemand
                    - BusyPods
                    - MinReplicas
                    - MaxReplicas
                    - StartingPods
                    - Failures
                    - Limits
                    - FifoGroups
                    - Sqs
                    - S3
                    - NoGain
                    - NoReading
                    type: string
                required:
                - deployment
                - message
                - readyReplicas
                - replicas
                - sizedBy
                type: object
              limitedBy:
                description: "What holds throughput back now, if anything: Pollers, Target, Limits, FifoGroups, Memory, Sqs or S3."
                enum:
                - Sqs
                - S3
                - Target
                - Limits
                - FifoGroups
                - Memory
                - Pollers
                - null
                nullable: true
                type: string
              observedGeneration:
                description: The latest generation of the spec that the pods run, or that is Stalled.
                format: int64
                nullable: true
                type: integer
              pollers:
                description: Pollers over all pods.
                format: int64
                nullable: true
                type: integer
              replicas:
                description: Poller pods asked for.
                format: int32
                nullable: true
                type: integer
              serviceAccountName:
                description: The ServiceAccount that the pods run as. IAM trust policies name it.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: QueueBinding
        type: object
    served: true
    storage: true
    subresources:
      status: {}
