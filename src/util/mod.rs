//! Small helpers that know nothing of kitty's concepts.

pub mod fs;
pub mod text;
