//! Other crates' traits for the lab's network, each behind the feature of that crate's name.

#[cfg(feature = "axum")]
mod axum;
mod connector;
mod hyper;
#[cfg(feature = "tonic")]
mod tonic;

pub use connector::Connector;
