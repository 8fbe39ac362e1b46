//! The state that threads race over. The loom models compile these files, with a `sync` of their own.

#[cfg(feature = "http")]
pub(crate) mod sessions;
pub(crate) mod slot;
pub(crate) mod sync;
