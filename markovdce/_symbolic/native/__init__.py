"""Translation of symbolic updates to machine code, by LLVM."""
