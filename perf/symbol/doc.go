// Package symbol turns addresses into names, source lines and inlined frames,
// and names into addresses.
//
// A [File] is one ELF binary and speaks of the addresses that the linker chose.
// It reads symbol tables, DWARF, separate debug files and the tables that
// remain in a stripped Go binary. A [Resolver] speaks of addresses at run time:
// given the [Mapping] that holds one, it finds the file, even in another mount
// namespace, or else the vDSO, the kernel's symbols or a JIT compiler's map.
// A [Process] is a Resolver's view of one live process.
//
// Wrong names are worse than none. A file whose build id is not the mapping's
// is refused with [ErrChanged].
//
// The files may come from programs that the caller does not trust. No content
// causes a panic, and all memory that content can claim counts against
// [Options.MaxBytes]. That is why the package has its own readers: debug/elf
// and debug/dwarf allocate whatever a file asks for. Names are returned as
// found, so escape them before they reach a terminal.
//
// Nothing here keeps a descriptor open, so nothing needs closing.
package symbol
