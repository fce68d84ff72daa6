package headers

// An Arch is one of Go's Linux architectures.
type Arch struct {
	GOARCH    string
	Family    string // the kernel's architecture, as PERF_REG_* spells it
	BigEndian bool
	Defines   []string // the compiler's macros that the headers test, as NAME or NAME=VALUE
}

// Archs lists every Linux architecture of Go.
var Archs = []Arch{
	{"amd64", "X86", false, []string{"__x86_64__", "__LP64__"}},
	{"386", "X86", false, []string{"__i386__"}},
	{"arm", "ARM", false, []string{"__arm__", "__ARMEL__", "__ARM_EABI__"}},
	{"arm64", "ARM64", false, []string{"__aarch64__", "__AARCH64EL__", "__LP64__"}},
	{"loong64", "LOONGARCH", false, []string{"__loongarch__", "__loongarch_grlen=64", "__LP64__"}},
	{"mips", "MIPS", true, []string{"__mips__", "__MIPSEB__", "_MIPS_SZLONG=32", "_MIPS_SIM=1"}},
	{"mipsle", "MIPS", false, []string{"__mips__", "__MIPSEL__", "_MIPS_SZLONG=32", "_MIPS_SIM=1"}},
	{"mips64", "MIPS", true, []string{"__mips__", "__MIPSEB__", "_MIPS_SZLONG=64", "_MIPS_SIM=3", "__LP64__"}},
	{"mips64le", "MIPS", false, []string{"__mips__", "__MIPSEL__", "_MIPS_SZLONG=64", "_MIPS_SIM=3", "__LP64__"}},
	{"ppc64", "POWERPC", true, []string{"__powerpc__", "__powerpc64__", "__BIG_ENDIAN__", "__LP64__"}},
	{"ppc64le", "POWERPC", false, []string{"__powerpc__", "__powerpc64__", "__LITTLE_ENDIAN__", "__LP64__"}},
	{"riscv64", "RISCV", false, []string{"__riscv", "__riscv_xlen=64", "__LP64__"}},
	{"s390x", "S390", true, []string{"__s390__", "__s390x__", "__LP64__"}},
}
