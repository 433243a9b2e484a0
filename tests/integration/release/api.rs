//! Ways to state a public API, so that a breaking change does not compile.

use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

/// The auto traits that a type with threads or locks still has.
pub trait Shareable: Send + Sync + Unpin {}
impl<T: Send + Sync + Unpin> Shareable for T {}

/// Every auto trait, and the derives that all plain data has.
pub trait Data: Shareable + UnwindSafe + RefUnwindSafe + Clone + Debug {}
impl<T: Shareable + UnwindSafe + RefUnwindSafe + Clone + Debug> Data for T {}

/// Data that is read from the config file.
pub trait Setting: Data + PartialEq + serde::Serialize + serde::de::DeserializeOwned + schemars::JsonSchema {}
impl<T: Data + PartialEq + serde::Serialize + serde::de::DeserializeOwned + schemars::JsonSchema> Setting for T {}

/// Each of the types has these traits.
macro_rules! implements {
    ($($kind:ty),+ : $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$kind>();)+
        };
    };
}

/// The struct has these fields, and may have more. A raw pointer is not coerced, so each type must match exactly.
macro_rules! has_fields {
    ($kind:ty { $($field:tt: $of:ty),+ $(,)? }) => {
        const _: fn(&$kind) = |value| {
            $(let _: *const $of = &raw const value.$field;)+
        };
    };
}

/// The struct has these fields and no others, so a program can write it as a literal.
macro_rules! has_only_fields {
    ($kind:ident { $($field:ident: $of:ty),+ $(,)? }) => {
        const _: fn($kind) -> $kind = |value| {
            let $kind { $($field),+ } = value;
            $(let _: *const $of = &raw const $field;)+
            $kind { $($field),+ }
        };
    };
}

/// The type has functions of these signatures.
macro_rules! has_functions {
    ($kind:ty { $($name:ident: $signature:ty),+ $(,)? }) => {
        #[allow(clippy::type_complexity, reason = "a signature is spelled out in full")]
        const _: () = {
            $(let _: $signature = <$kind>::$name;)+
        };
    };
}

/// The enum has these variants without data, and may have more.
macro_rules! has_variants {
    ($kind:ident { $($variant:ident),+ $(,)? }) => {
        const _: &[$kind] = &[$($kind::$variant),+];
    };
}

/// The enum has these variants and no others, so a program can match it without a wildcard.
macro_rules! has_only_variants {
    ($kind:ident { $($variant:ident),+ $(,)? }) => {
        const _: fn($kind) -> $kind = |value| match value {
            $($kind::$variant => $kind::$variant),+
        };
    };
}

pub(super) use {has_fields, has_functions, has_only_fields, has_only_variants, has_variants, implements};
