//! The lab, tested as its users meet it. Each check has a faulty twin and a correct one.

mod planted;
mod races;
mod support;
