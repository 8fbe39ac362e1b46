fn main() {
    panic!("a hunt must leave this alone");
}
