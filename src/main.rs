use std::process::ExitCode;

#[allow(unsafe_code)]
fn main() -> ExitCode {
    // SAFETY: nothing has run yet, so there is no other thread and the environment is as the kernel laid it out.
    unsafe { kitty::config::hide_credentials_from_other_processes() };
    kitty::cli::main()
}
