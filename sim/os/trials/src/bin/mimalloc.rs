#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    lastorders_os_trials::try_allocator("mimalloc");
}
