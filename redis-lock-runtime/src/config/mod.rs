//! A client's settings, and their parsing from URLs and environment variables.

mod address;
mod features;
mod settings;
mod tls;
mod url;
mod values;

pub(crate) use address::Address;
#[cfg(not(feature = "cluster"))]
pub(crate) use features::build_missing_feature_error;
pub(crate) use settings::{Credentials, SETTING_NAMES, Settings};
#[cfg(feature = "sentinel")]
pub(crate) use values::get_printable_text;
