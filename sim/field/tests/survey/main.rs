//! How some popular crates stop. `docs/field-trials.md` judges each result.

mod axum_server;
mod subsystems;
mod tonic_server;
