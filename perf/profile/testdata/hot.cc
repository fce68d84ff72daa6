// As hot.c.
#include <cstdlib>
#include <ctime>
#include <unistd.h>

namespace oven {
template <typename T> struct Burner {
	volatile T sink = 0;

	__attribute__((noinline)) void burn(long ms) {
		while (ms == 0 || std::clock() < ms * (CLOCKS_PER_SEC / 1000))
			for (int i = 0; i < 1000000; i++)
				sink = sink * 31 + i;
	}
};
} // namespace oven

int main(int argc, char **argv) {
	if (write(1, "\n", 1) == 1)
		oven::Burner<unsigned>().burn(argc > 1 ? std::atol(argv[1]) : 0);
	return 0;
}
