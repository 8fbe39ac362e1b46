//! Databases through power failures, and services through real connections. `.ci/heavy/storage.sh`
//! starts the services.

mod databases;
mod orders;
mod redis;

/// The address of a service that the script has started.
fn service(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run .ci/heavy/storage.sh"))
}
