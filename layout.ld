/* Puts code that is needed together side by side.
 *
 * Linux maps a program in pieces of up to a megabyte, so a process holds every piece of which it has touched a byte.
 * Left to the linker, the little that the keeper runs is strewn over half of the binary. Whatever is not named here
 * stays in .text, and a pattern that matches nothing does no harm. */
SECTIONS {
  /* Run by every process. The first pattern that a function fits decides its place. */
  .text.entry : {
    *(.text.*kitty*cli*4main* .text.*kitty*config*secrets* .text.*kitty*job* .text.*kitty*sandbox* .text.*MutexGuard*)
    *(.text.startup* .text.do_library_init .text.*OPENSSL_cpu*)
  }
  /* Run by every task, and never by the keeper. */
  .text.agent : {
    *liblibsqlite3_sys*:*(.text .text.*)
    *libtree_sitter*:*(.text .text.*)
    *(.text.*tokio* .text.*futures* .text.*reqwest* .text.*hyper* .text.*http..* .text._ZN4http* .text.*url* .text.*sse_stream*)
    *(.text.*clap_builder* .text.*toml..* .text._ZN4toml* .text.*toml_parser* .text.*jiff* .text.*rusqlite* .text.*git2*)
    *(.text.*kitty*cli* .text.*kitty*runtime* .text.*kitty*tools* .text.*kitty*agent* .text.*kitty*step*)
    *(.text.*kitty*checkpoint* .text.*kitty*policy* .text.*kitty*provider* .text.*kitty*store* .text.*kitty*config*)
    *(.text.*kitty*commands* .text.*regex* .text.*aho_corasick* .text.*globset*)
    *liblibgit2_sys*:*(.text .text.*)
  }
  /* Run only for the workbench, TLS, images and completions. */
  .text.occasional : {
    *(.text.*kitty*tui* .text.*ratatui* .text.*termina* .text.*pulldown_cmark* .text.*notify* .text.*nucleo* .text.*similar*)
    *(.text.*syntect* .text.*two_face* .text.*bincode* .text.*onig*)
    *libonig_sys*:*(.text .text.*)
    *(.text.*rustls* .text.*webpki* .text.*aws_lc* .text._ZN2h2* .text.*h2..*)
    *libaws_lc_sys*:*(.text .text.*)
    *(.text.*zune* .text.*image* .text.*png* .text.*gif* .text.*fdeflate* .text.*weezl*)
    *(.text.*clap_complete* .text.*toml_edit*)
  }
} INSERT AFTER .plt;
