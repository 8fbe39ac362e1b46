//! The function on which `lastorders replay --debugger` sets its breakpoint.

/// A replay calls this just before the choice that matters. It does nothing.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn lastorders_choice() {
    // An empty function would be merged with others, and its calls left out.
    std::hint::black_box("the choice that matters");
}
