//! Support for the code that `#[redis_lock]` generates. Nothing in this module is public API.
//!
//! Only the items that depend on the body's type are monomorphized for each annotated function.

mod call;
mod default_key;
mod keys;
mod outcome;
mod values;

pub use call::{CallBuilder, CallFactory};
pub use default_key::DefaultKey;
pub use keys::render_template;
pub use outcome::{
    OutcomeProbe, constrain_fallback, get_success_outcome, hint_output_type, skip_call, throw_error,
};
pub use values::{as_str, to_i128, to_owned_message};
