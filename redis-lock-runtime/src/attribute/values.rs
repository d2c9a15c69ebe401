//! Converts option expressions to the parameter types of the `CallBuilder` setters.

use std::borrow::Cow;
use std::num::NonZero;

#[diagnostic::on_unimplemented(
    message = "this option must be an integer, not `{Self}`",
    label = "expected any integer type",
    note = "for a `Duration`, write `.as_millis()`"
)]
pub trait IntegerOption: Copy {
    /// Converts the value, saturating at `i128::MAX`.
    fn to_i128(self) -> i128;
}

macro_rules! impl_integer_option {
    ($($integer:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl IntegerOption for $integer {
            fn to_i128(self) -> i128 {
                i128::try_from(self).unwrap_or(i128::MAX)
            }
        }

        #[diagnostic::do_not_recommend]
        impl IntegerOption for NonZero<$integer> {
            fn to_i128(self) -> i128 {
                self.get().to_i128()
            }
        }
    )*};
}

impl_integer_option!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

#[diagnostic::do_not_recommend]
impl<N: IntegerOption> IntegerOption for &N {
    fn to_i128(self) -> i128 {
        (*self).to_i128()
    }
}

pub fn to_i128(value: impl IntegerOption) -> i128 {
    value.to_i128()
}

#[diagnostic::on_unimplemented(
    message = "this option must be a string, not `{Self}`",
    label = "expected a `&str`, a `String` or another `AsRef<str>`"
)]
pub trait StringOption {
    fn as_option_str(&self) -> &str;
}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str> + ?Sized> StringOption for T {
    fn as_option_str(&self) -> &str {
        self.as_ref()
    }
}

pub fn as_str<T: StringOption + ?Sized>(value: &T) -> &str {
    value.as_option_str()
}

pub fn to_owned_message(message: &str) -> Cow<'static, str> {
    Cow::Owned(message.to_owned())
}
