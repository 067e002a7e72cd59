//! The vocabulary that front ends and the runtime share: [`Command`] in, [`Event`] out.
//!
//! [`Entry`] and everything in it is also the stored format, so a change there must still read old logs.

mod access;
mod board;
mod crew;
mod ids;
mod log;
mod message;
mod session;

pub use access::*;
pub use board::*;
pub use crew::*;
pub use ids::*;
pub use log::*;
pub use message::*;
pub use session::*;
