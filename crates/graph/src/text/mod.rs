//! The text form of a graph, for reading, for tests and for storage.
//!
//! ```
//! use tolka_graph::{Registry, text};
//!
//! let source = r#"tolka graph 1 {
//!   %0 = input "x" : f32[~tokens, 2] layout "TC"
//!   %1 = constant "bias" : f32[2] = [0.5, -1.0]
//!   %2 = binary(%0, %1) {kind = "add"} : f32[~tokens, 2]
//!   output "y" = %2
//! }
//! "#;
//! let graph = text::parse(source, &[], &Registry::builtin())?;
//! assert_eq!(graph.to_string(), source);
//! # Ok::<(), text::ParseError>(())
//! ```

mod cursor;
mod literal;
mod parse;
mod print;
mod size;

pub use cursor::ParseError;
pub use parse::{is_graph_text, parse};
pub(crate) use print::format_statements;
pub use print::print;

/// The version of the format, which is the only one that [`parse`] reads.
pub const VERSION: u32 = 1;

/// The maximum combined nesting depth of bodies, attribute lists and attribute maps.
pub const MAX_DEPTH: usize = 64;

/// The maximum element count of a constant that [`print()`] writes inline.
pub const MAX_INLINE: usize = 8;
