.PHONY: run test lint build install

run: build
	@target/release/muster $(ARGS)

build:
	@scripts/setup build
	cargo build --release --locked

install:
	@scripts/setup build
	cargo install --path . --locked

test:
	@scripts/setup test
	cargo test --locked

lint:
	@scripts/setup lint
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings
	shellcheck scripts/setup .ci/run benches/flags/fetch
