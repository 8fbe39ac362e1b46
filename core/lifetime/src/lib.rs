//! A lifetime for tokio tasks: no runner outlives disposal.
