//! Commands, as supervised process trees with bounded output.
//!
//! kitty starts none itself. It asks a *keeper*: a small second process with no keys and no terminal, which
//! outlives kitty just long enough to kill what is left, however kitty ended. [`Jobs`] is kitty's end of that.

mod capture;
mod channel;
mod client;
pub mod keeper;
mod launcher;
mod tree;

pub use channel::{End, Finished, Spec};
pub use client::{Confinement, Jobs, own_executable};
