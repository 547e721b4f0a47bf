.PHONY: run test test-agents soak bench order lint build install dist

run: build
	@target/release/muster $(ARGS)

build:
	@scripts/setup build
	cargo build --release --locked

install:
	@scripts/setup build
	cargo install --path . --locked

dist:
	@scripts/setup build
	@scripts/dist

test:
	@scripts/setup test
	cargo test --locked

# The real agents and a real sshd. With RECORD=1, it also renews the exchanges that `make test` replays.
test-agents:
	@scripts/setup agents
	cargo test --locked --no-run
	scripts/offline cargo test --locked --offline --test muster -- --ignored $(ARGS)

# The fault tests at full length on the release build, which takes half an hour, and many more cases for each parser. SEED repeats a run.
soak: build
	@scripts/setup test
	PROPTEST_CASES=20000 cargo test --locked --lib properties
	SOAK=1 MUSTER_BINARY=$(CURDIR)/target/release/muster cargo test --locked --test muster -- --show-output --test-threads 2 faults::

# ARGS names parts (screen, hosts, scale, commands), and PEERS the agents to measure beside Muster. docs/performance.md has the method.
# It measures a copy, as installing makes one: the kernel maps the linker's own output in far larger pieces.
bench: build
	@scripts/setup test
	@$(if $(PEERS),scripts/setup agents)
	cargo test --locked --bench speed --no-run
	mkdir -p target/tmp/installed && cp -f target/release/muster target/tmp/installed
	MUSTER_BINARY=$(CURDIR)/target/tmp/installed/muster $(if $(PEERS),scripts/offline) cargo test --locked --offline --bench speed -- $(ARGS) $(PEERS)

# Before a release, and after a change of toolchain or dependencies. It needs valgrind.
order:
	cargo rustc --release --locked --bin muster -- -C strip=none
	MUSTER_BINARY=$(CURDIR)/target/release/muster cargo test --locked --bench speed -- order

lint:
	@scripts/setup lint
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings
	shellcheck scripts/* .ci/run benches/flags/fetch tests/agents/acp tests/agents/record tests/agents/replay
	target/tools/python/bin/ruff check --no-cache tests/clients
	PYTHONPATH=target/tools/python /usr/bin/python3 -m mypy --cache-dir target/tmp/mypy --check-untyped-defs --ignore-missing-imports tests/clients
	target/tools/node_modules/.bin/oxlint --deny-warnings tests/clients
	target/tools/node_modules/.bin/tsc --project tests/clients
