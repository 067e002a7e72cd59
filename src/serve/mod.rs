//! kitty as a server for other programs.

pub mod dashboard;
pub mod forge;
pub mod mcp;
pub mod review;
mod token;
