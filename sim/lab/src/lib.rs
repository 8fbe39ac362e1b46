//! Finds shutdown races in unmodified tokio code, and replays them from one line.
