//! kitty as a server for other programs.

pub mod acp;
pub mod bridge;
pub mod dashboard;
pub mod forge;
pub mod mcp;
pub mod review;
pub mod ssh;
mod token;
