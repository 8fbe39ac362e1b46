//! Tests to copy. Each file stands alone.

mod axum_server;
mod tonic_server;
mod worker_pool;
