// The entry point of the test programs with Catch2 version 2.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
