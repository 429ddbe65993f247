// What nearly every test file includes.
#include <boost/test/unit_test.hpp>
#include <filesystem>
#include <fstream>
#include <future>
#include <random>

#include "embshard/embshard.hpp"
