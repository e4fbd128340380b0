tests:
- healthStatus:
    status: Progressing
    message: waiting for the controller to apply the spec
  inputPath: testdata/new.yaml
- healthStatus:
    status: Progressing
    message: waiting for the queue's first answer
  inputPath: testdata/starting.yaml
- healthStatus:
    status: Healthy
    message: the queue answers and the target resolves
  inputPath: testdata/polling.yaml
- healthStatus:
    status: Progressing
    message: waiting for the controller to apply the spec
  inputPath: testdata/edited.yaml
- healthStatus:
    status: Suspended
    message: the binding is suspended
  inputPath: testdata/suspended.yaml
- healthStatus:
    status: Degraded
    message: the function raised KeyError; see its logs
  inputPath: testdata/failing.yaml
- healthStatus:
    status: Degraded
    message: allow sqs:ReceiveMessage
  inputPath: testdata/denied.yaml
- healthStatus:
    status: Degraded
    message: 'spec.batchSize: a batch above 10 needs a batchingWindow of 1s or more'
  inputPath: testdata/invalid.yaml
- healthStatus:
    status: Progressing
    message: waiting for the controller to apply the spec
  inputPath: testdata/corrected.yaml
