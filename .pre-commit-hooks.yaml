- id: graphopt-lint
  name: graphopt lint
  description: Find what stops a TensorFlow model from loading, running or deploying.
  entry: graphopt lint --only-graphs
  language: python
  files: (?i)\.(pb|pbtxt|meta|pb\.txt|pbtxt\.txt|meta\.txt|binpb|bytes|graphdef|pbtext|prototxt|textproto|txtpb)$
  require_serial: true # graphopt checks files in parallel itself
