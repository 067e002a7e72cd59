//! kitty, a terminal workbench for coding agents.
//!
//! The modules are layers, and each imports only those below it here. `docs/architecture.md` is the tour.
//! This library exists for the binary and its tests, and is not a stable API.

// Front ends
pub mod cli;

pub mod tui;

pub mod serve;

pub mod gateway;

// Hosting
pub mod commands;

pub mod orchestrator;

pub mod runtime;

// Automation
pub mod ship;

// Agents
pub mod tools;

pub mod agent;

pub mod worktree;

pub mod check;

pub mod step;

// Services
pub mod messaging;

pub mod cron;

pub mod crew;

pub mod board;

pub mod checkpoint;

pub mod mcp;

pub mod flow;
mod forge;

pub mod net;

pub mod memory;

pub mod skills;

pub mod job;

pub mod sandbox;

pub mod policy;

pub mod provider;

pub mod git;

// Ground
pub mod store;

pub mod config;

pub mod protocol;

pub mod util;
