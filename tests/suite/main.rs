//! Tests of the real binary, with real SQLite, Git, processes and terminals. Only the model is scripted.

#![allow(clippy::unwrap_used)]

mod commands;
mod compaction;
mod crashes;
mod files;
mod instructions;
mod layers;
mod network;
mod providers;
mod sessions;
mod settings;
mod shell;
mod support;
mod task;
mod workbench;
