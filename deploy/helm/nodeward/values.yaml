# docs/helm.md describes these, and values.schema.json refuses a value that is not here.

image:
  repository: nodeward
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

# What Nodeward calls this cluster. Its history is stored under that name.
cluster: prod
# The most that automation may do: observe, cordon, drain or repair.
mode: observe

controller:
  # Further keys of the controller's config, as docs/reference/controller-config.md has them.
  config: {}
  # Secrets to mount at /etc/nodeward/secrets/NAME, for the keys that name a file.
  secrets: []
  # Further names and addresses for the certificates of the API and the broker, such as a load balancer's.
  hosts: []
  # A patch to the pod's spec. Lists whose items have a `name` are merged by it, and null removes a key.
  pod: {}

agent:
  # Further keys of the agent's config, as docs/reference/agent-config.md has them.
  config: {}
  pod: {}

# The volume holds the CA, the admin token and, without `database.url`, the database. It outlasts the release.
volume:
  size: 10Gi
  storageClass: ""  # the cluster's default

service:
  type: ClusterIP
  annotations: {}

# An outside PostgreSQL, in place of SQLite.
database:
  url: ""  # such as postgresql://nodeward@db.example.com/nodeward
  passwordSecret: ""  # a Secret with the key `password`

# An outside broker, in place of the chart's Mosquitto. It must trust the CA.
broker:
  url: ""  # such as mqtts://broker.example.com:8883

ca:
  # A Secret with the ca.crt, ca.key and ledger.json of a `nodeward pki` folder, to begin with in place of a new CA.
  secret: ""

# Rights that only some sites need.
rbac:
  provider: false  # to delete the Node of a machine that a provider has destroyed
  sunk: false  # to follow SUNK's clusters
  sunkScaling: false  # and to scale them
  testJobs: false  # to run the pods of `nodeward test run --job`, in the namespace nodeward-tests
