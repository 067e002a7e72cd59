//! Commands, as supervised process trees with bounded output.
//!
//! kitty starts none itself. It asks a *keeper*: a small second process with no keys and no terminal, which
//! outlives kitty just long enough to kill what is left, however kitty ended. Only background jobs keep it longer,
//! for the next kitty to take up. [`Jobs`] is kitty's end of that.

mod capture;
mod channel;
mod client;
pub mod daemon;
mod filter;
pub mod keeper;
mod launcher;
mod log;
mod ports;
mod running;
mod tree;

pub use channel::{Control, End, Finished, Holding, Kept, Port, Spec};
pub use client::{Confinement, Fate, Jobs, dismiss, own_executable};
pub use filter::Filters;
pub use log::Log;
