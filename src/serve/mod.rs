//! kitty as a server for other programs.

pub mod forge;
pub mod mcp;
pub mod review;
