//! Muster: a terminal workstation for people who hand work to coding agents.
//!
//! The modules form floors, and each imports only from floors below its own.
//! `docs/architecture.md` is the map.

pub mod cli;

mod host;
mod tui;

mod engine;

mod agent;

mod tools;

mod verify;

mod provider;
mod workspace;

mod config;
mod process;
mod store;

mod protocol;
