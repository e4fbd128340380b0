# Specs that go through both Rust's validation and the API server's. Each is laid over a minimal
# valid spec, top-level field by field. `invalid` is the field that Rust must name; the API server
# must refuse the spec too, unless `beyondCel` says that only the controller can.
- spec: {}
- spec: {suspend: true, unwrapSns: true, filters: [{pattern: '{"body": {"a": [1]}}'}], target: {url: "http://f/", format: Message}}
- spec: {queue: {arn: "arn:aws-cn:sqs:cn-north-1:111122223333:orders.fifo"}}
- spec: {queue: {url: "http://localhost:4566/queue/eu-west-1/000000000000/q", region: eu-west-1, endpoint: "http://sqs:1/"}}
- spec: {batchSize: 10000, batchingWindow: 5m, reportBatchItemFailures: false}
- spec: {batchSize: 1, batchingWindow: 1m30.5s, limits: {concurrency: 1}}
- spec: {scaling: {minimumPollers: 200}, pods: {minReplicas: 3, nodeSelector: {disk: ssd}}}
- spec: {limits: {}, pods: {minReplicas: 2}}
- spec: {pods: {pool: shop}, scaling: {minimumPollers: 200}}
- spec: {pods: {resources: {limits: {memory: 0.5Gi}}}}
- spec: {pods: {resources: {limits: {memory: "129e6"}}}}
- spec:
    auth: {serviceAccountName: a.b, secretRef: {name: keys}, assumeRole: {arn: "arn:aws:iam::1:role/a/b", externalId: x}}
    target:
      service: {name: orders, port: https, path: "/events?a=b", scheme: HTTPS}
      caRef: {configMapName: ca}
      timeout: 11h
      headers: [{name: X-A, value: "é"}, {name: authorization, valueFrom: {secretKeyRef: {name: s, key: .k}}}]

- {invalid: queue, spec: {queue: {}}}
- {invalid: queue, spec: {queue: {url: "http://sqs/1/q", arn: "arn:aws:sqs:eu-west-1:1:q"}}}
- {invalid: queue.url, spec: {queue: {url: orders}}}
- {invalid: queue.url, spec: {queue: {url: "https://sqs.eu-west-1.amazonaws.com/orders"}}}
- {invalid: queue.url, spec: {queue: {url: "http://user:password@sqs/1/q"}}}
- {invalid: queue.url, spec: {queue: {url: "http://sqs/1/a.b"}}}
- {invalid: queue.arn, spec: {queue: {arn: "arn:aws:sns:eu-west-1:1:topic"}}}
- {invalid: queue.endpoint, spec: {queue: {url: "http://sqs/1/q", endpoint: "localstack:4566"}}}
- {invalid: queue.region, beyondCel: true, spec: {queue: {arn: "arn:aws:sqs:eu-west-1:1:q", region: us-east-1}}}
- {invalid: auth.secretRef.name, spec: {auth: {secretRef: {name: ../other}}}}
- {invalid: auth.assumeRole.arn, spec: {auth: {assumeRole: {arn: my-role}}}}
- {invalid: target, spec: {target: {}}}
- {invalid: target, spec: {target: {url: "http://f/", service: {name: f}}}}
- {invalid: target.url, spec: {target: {url: "ftp://f/"}}}
- {invalid: target.service.name, spec: {target: {service: {name: orders.other-namespace}}}}
- {invalid: target.service.port, spec: {target: {service: {name: f, port: 70000}}}}
- {invalid: target.service.path, spec: {target: {service: {name: f, path: events}}}}
- {invalid: target.service.scheme, spec: {target: {service: {name: f, scheme: gopher}}}}
- {invalid: target.caRef, spec: {target: {url: "http://f/", caRef: {configMapName: ca}}}}
- {invalid: target.timeout, spec: {target: {url: "http://f/", timeout: 0s}}}
- {invalid: target.timeout, spec: {target: {url: "http://f/", timeout: 11h1s}}}
- {invalid: target.timeout, spec: {target: {url: "http://f/", timeout: 30}}}
- {invalid: "target.headers[0]", spec: {target: {url: "http://f/", headers: [{name: a}]}}}
- {invalid: "target.headers[0].name", spec: {target: {url: "http://f/", headers: [{name: Content-Length, value: "1"}]}}}
- {invalid: "target.headers[0].value", spec: {target: {url: "http://f/", headers: [{name: a, value: "b\r\nc: d"}]}}}
- invalid: "target.headers[0].valueFrom.secretKeyRef.key"
  spec: {target: {url: "http://f/", headers: [{name: a, valueFrom: {secretKeyRef: {name: s, key: ../token}}}]}}
- {invalid: batchSize, spec: {batchSize: 0}}
- {invalid: batchSize, spec: {batchSize: 11}}
- {invalid: batchSize, spec: {batchSize: 10001, batchingWindow: 1s}}
- {invalid: batchsize, spec: {batchsize: 5}}
- {invalid: batchingWindow, spec: {batchingWindow: 301s}}
- {invalid: batchingWindow, spec: {batchingWindow: -1s}}
- {invalid: batchingWindow, spec: {batchingWindow: soon}}
- {invalid: scaling.minimumPollers, spec: {scaling: {minimumPollers: 0}}}
- {invalid: limits.concurrency, spec: {limits: {concurrency: 0}}}
- {invalid: pods.minReplicas, spec: {limits: {concurrency: 5}, pods: {minReplicas: 2}}}
- {invalid: pods.resources.limits.memory, beyondCel: true, spec: {pods: {resources: {limits: {memory: 32Mi}}}}}
- {invalid: pods.pool, spec: {pods: {pool: Not.A.Name}}}
- {invalid: pods.minReplicas, spec: {pods: {pool: shop, minReplicas: 2}}}
- {invalid: pods.image, spec: {pods: {image: mine}}}
- {invalid: batchSize, spec: {batchSize: 2, target: {url: "http://f/", format: Message}}}
- {invalid: "filters[1].pattern", beyondCel: true, spec: {filters: [{pattern: '{"body": ["a"]}'}, {pattern: '{"body": "a"}'}]}}
- {invalid: "filters[0].pattern", spec: {filters: [{pattern: {body: [a]}}]}}
- {spec: {scaling: {minimumPollers: 1, maximumPollers: 1, pollersPerPod: 1}}}
- {invalid: scaling.maximumPollers, spec: {scaling: {minimumPollers: 5, maximumPollers: 4}}}
- {invalid: scaling.maximumPollers, spec: {scaling: {maximumPollers: 10001}}}
- {invalid: scaling.pollersPerPod, spec: {scaling: {pollersPerPod: 0}}}
- {invalid: pods.minReplicas, spec: {scaling: {maximumPollers: 2}, pods: {minReplicas: 3}}}
- {invalid: pods.minReplicas, spec: {limits: {messagesPerSecond: 5}, pods: {minReplicas: 2}}}
- {invalid: limits.messagesPerSecond, spec: {limits: {messagesPerSecond: 0}}}
- {spec: {limits: {concurrencyPerEndpoint: 1}}}
- {spec: {limits: {concurrencyPerEndpoint: 1}, target: {service: {name: f}}}}
- {invalid: limits.concurrencyPerEndpoint, spec: {limits: {concurrencyPerEndpoint: 1}, target: {service: {name: f}, routing: Service}}}
- {invalid: target.routing, spec: {target: {url: "http://f/", routing: Pods}}}
- {spec: {retry: {backoff: Linear, jitter: None, maximumAttempts: 3}, deadLetter: {queue: {url: "http://sqs/1/d"}, onStatus: [400]}}}
- {spec: {retry: {maximumAttempts: 3}, logLevel: debug}}
- {invalid: logLevel, spec: {logLevel: loud}}
- {invalid: retry.backoff, spec: {retry: {initialDelay: 10s}}}
- {invalid: retry.initialDelay, spec: {retry: {backoff: Fixed, initialDelay: 500ms}}}
- {invalid: retry.maximumDelay, spec: {retry: {backoff: Fixed, initialDelay: 1h}}}
- {invalid: retry.maximumDelay, spec: {retry: {backoff: Fixed, maximumDelay: 13h}}}
- {invalid: retry.maximumAttempts, spec: {retry: {backoff: Fixed, maximumAttempts: 0}}}
- {invalid: deadLetter.onStatus, spec: {deadLetter: {onStatus: [200]}}}
- {invalid: deadLetter.onStatus, spec: {deadLetter: {onStatus: [429]}}}
- {invalid: deadLetter.queue, spec: {deadLetter: {queue: {url: "http://sqs/1/q"}}}}
- {invalid: deadLetter.queue, beyondCel: true, spec: {deadLetter: {queue: {arn: "arn:aws:sqs:us-east-1:1:q"}}}}
- {invalid: deadLetter.queue, spec: {deadLetter: {queue: {url: "http://sqs/1/d.fifo"}}}}
- {invalid: deadLetter.queue.url, spec: {deadLetter: {queue: {url: "sqs/1/d"}}}}
- {spec: {queue: {url: "https://sqs.eu-west-1.amazonaws.com/1:*/q"}}, invalid: queue.url, beyondCel: true}
- {spec: {queue: {url: "https://sqs.*.amazonaws.com/1/q"}}, invalid: queue.url, beyondCel: true}
- {spec: {target: {service: {name: f}, scale: {deployment: f, maxReplicas: 5, callsPerPod: 4}}}}
- {spec: {limits: {concurrencyPerEndpoint: 1}, target: {service: {name: f}, scale: {deployment: f, maxReplicas: 5}}}}
- {invalid: target.scale.callsPerPod, spec: {target: {service: {name: f}, scale: {deployment: f, maxReplicas: 5}}}}
- {invalid: target.scale, spec: {target: {url: "http://f/", scale: {deployment: f, maxReplicas: 5, callsPerPod: 4}}}}
- {invalid: target.scale.maxReplicas, spec: {target: {service: {name: f}, scale: {deployment: f, minReplicas: 6, maxReplicas: 5, callsPerPod: 4}}}}
- {invalid: target.scale.idleAfter, spec: {target: {service: {name: f}, scale: {deployment: f, maxReplicas: 5, callsPerPod: 4, idleAfter: 0s}}}}
- {spec: {s3Payloads: {buckets: [orders-payloads, a.b], delete: true}}}
- {invalid: s3Payloads.buckets, spec: {s3Payloads: {buckets: []}}}
- {invalid: "s3Payloads.buckets[1]", spec: {s3Payloads: {buckets: [abc, "s3://orders"]}}}
- {invalid: "s3Payloads.buckets[0]", spec: {s3Payloads: {buckets: ["*"]}}}
- {invalid: target.invocation, spec: {s3Payloads: {buckets: [abc]}, target: {url: "http://f/", invocation: Event}}}
- {spec: {target: {url: "http://f/", invocation: Event}}}
- {invalid: target.invocation, spec: {queue: {url: "http://sqs/1/q.fifo"}, target: {url: "http://f/", invocation: Event}}}
- {invalid: target.invocation, spec: {target: {url: "http://f/", invocation: Event, format: Message}}}
- {invalid: target.invocation, spec: {target: {service: {name: f}, invocation: Event, scale: {deployment: f, maxReplicas: 5, callsPerPod: 4}}}}
