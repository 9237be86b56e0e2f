.PHONY: help build test race-unit race-servers test-unit test-streams test-upgrade lint demo chaos cluster fuzz bench bench-handlers bench-tenants bench-php bench-publish bench-transports bench-total-rate bench-estimates bench-delay bounds

help: ## List the targets
	@grep -h '^[a-z-]*:.* ## ' $(MAKEFILE_LIST) | sed 's/:.* ## /\t/' | expand -t 18

build: ## Build bin/supervisor
	go build -o bin/supervisor ./cmd/supervisor

demo: ## Show delivery across a broker restart; STAY=1 leaves it running
	go run ./test/demo $(if $(STAY),-stay)

# A package needs servers if its tests start a broker, php-fpm, nginx or another tool through test/rig.
# Every other package is a unit package, so a new one is always in one of the two groups.
STARTS_SERVER = Start(Broker|Cluster|PHP|Nginx)|rig\.(Suite|Tool)
ALL_PACKAGES = $(patsubst $(shell go list -m)/%,./%/,$(shell go list -e ./...))
SERVER_PACKAGES = $(filter $(dir $(shell grep -rlE --include='*_test.go' '$(STARTS_SERVER)' .)),$(ALL_PACKAGES))
UNIT_PACKAGES = $(filter-out $(SERVER_PACKAGES),$(ALL_PACKAGES))

test: ## Run all tests, nearly all with the race detector; RABBITMQ_VERSION picks the broker
	$(MAKE) -j 2 race-unit race-servers

# The simulation's fixed cases would take five minutes longer with the race detector. Its seeds run the same code.
race-unit:
	go test -race -count=1 -p 1 -parallel 6 -timeout 15m $(filter-out ./test/sim/,$(UNIT_PACKAGES))
	go test -race -count=1 -parallel 6 -timeout 15m -run 'TestSimulation$$' ./test/sim/
	go test -count=1 -parallel 6 -timeout 15m -skip 'TestSimulation$$' ./test/sim/

# These run one at a time, since a broker that is short of CPU makes tests time out. test/e2e is
# first: it begins with tests that mostly wait, and so leaves the CPU to the unit tests.
race-servers:
	go test -race -count=1 -p 1 -parallel 6 -timeout 18m ./test/e2e/ $(filter-out ./test/e2e/,$(SERVER_PACKAGES))

# The race detector makes the simulations several times slower, so it is left to make test.
test-unit: ## Run the tests that need no broker or other server
	go test -count=1 -parallel 6 -timeout 10m $(UNIT_PACKAGES)

test-streams: ## Run the end-to-end tests with a stream in the place of each queue
	go test -race -count=1 -parallel 6 -timeout 1h -skip '^Test(OnA)?Stream' ./test/e2e/ -streams

test-upgrade: ## Check that this build takes over the queues and messages of each release
	go test -tags long -race -count=1 -parallel 6 -timeout 10m ./test/upgrade

# Cached findings name files by their full paths, so each checkout has a cache of its own.
lint: ## Run golangci-lint and go vet
	GOLANGCI_LINT_CACHE="$(CURDIR)/bin/lint-cache" "$$(scripts/tool.sh golangci-lint)" run --allow-parallel-runners ./...
	go vet -tags long ./...

chaos: ## Draw faults under load; CHAOS_SEED, CHAOS_MESSAGES and CHAOS_FAULTS size the run
	go test -count=1 -timeout 2h -v ./test/chaos

cluster: ## Restart, kill and outvote the nodes of a cluster, and move to another, under load
	go test -tags long -count=1 -timeout 30m -v -run TestCluster ./test/chaos

# Minimizing each new input would take most of the time.
FUZZ = go test -run '^$$' -fuzztime 30s -fuzzminimizetime 10x -fuzz

fuzz: ## Run each fuzzer for 30 s
	$(FUZZ) FuzzExpand ./internal/config
	$(FUZZ) FuzzRequest ./internal/handler/webhook
	$(FUZZ) FuzzCloudEvent ./internal/handler/webhook
	$(FUZZ) FuzzPlaceholder ./internal/handler/webhook
	$(FUZZ) FuzzAnswer ./internal/handler/fastcgi
	$(FUZZ) FuzzRecordBoundaries ./internal/handler/fastcgi
	$(FUZZ) FuzzReader ./internal/pool/frame
	$(FUZZ) FuzzHeaders ./internal/publish
	$(FUZZ) FuzzParseDue ./internal/publish/delay

BENCHMARK = go test -tags long -timeout 2h -benchtime 1x ./test/bench -bench

bench: ## Measure rate, CPU, memory and latency; BENCH_PEER names a peer's launcher
	$(BENCHMARK) 'Backlog|Latency|Idle|Stream'

bench-handlers: ## Measure the use made of six handlers; ONLY=gunicorn or ONLY=/ours picks runs
	$(BENCHMARK) 'Handlers/$(ONLY)'

bench-tenants: ## Measure what bad messages and floods cost the others; ONLY=Flood/quorum picks runs
	$(BENCHMARK) 'Tenants/$(ONLY)'

bench-php: ## Measure php-fpm reached directly and through nginx
	$(BENCHMARK) PHP

bench-publish: ## Measure publishing over HTTP; ONLY=Many/quorum picks runs
	$(BENCHMARK) 'Publish$$/$(ONLY)'

bench-transports: ## Measure the rate over TLS, HTTP/2 and a Unix socket
	$(BENCHMARK) Transports

bench-total-rate: ## Measure how closely replicas keep to total_rate_limit
	$(BENCHMARK) TotalRate

bench-estimates: ## Measure how near the age of a backlog and its time to empty come
	$(BENCHMARK) Estimates

bench-delay: ## Measure how late delayed messages are, and what a million cost
	$(BENCHMARK) Delayed

bounds: ## Measure recovery times, narrow links, memory, the cost of 2,000 queues, and 100,000 dead letters
	$(BENCHMARK) 'Memory|Recovery|NarrowLink|ManyQueues|Estate|DeadLetters'

include deploy/deploy.mk
