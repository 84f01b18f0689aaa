cmake_minimum_required(VERSION 3.18...3.31)
project(fcmseg LANGUAGES CXX)

option(FCMSEG_WERROR "Treat compiler warnings as errors" OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# Wide vectors never cross a library boundary, so their ABI does not matter.
set(options -Wall -Wextra -Wno-psabi -ffp-contract=fast $<$<BOOL:${FCMSEG_WERROR}>:-Werror>)
add_compile_definitions(RULE_CONSTANTS=4)

# Every header in cluster/rules/ is a rule, which passes.cpp finds through rules.h.
file(GLOB rule_headers CONFIGURE_DEPENDS ../cluster/rules/*.cuh)
foreach(header IN LISTS rule_headers)
  get_filename_component(rule ${header} NAME_WE)
  string(APPEND includes "#include \"${header}\"\n")
  string(APPEND rules " X(${rule})")
endforeach()
file(CONFIGURE OUTPUT rules.h CONTENT "@includes@#define FOR_EACH_RULE(X)@rules@\n")

# nanobind uses the stable ABI from Python 3.12 on.
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS module.cpp counting.cpp
                    regions.cpp statistics.cpp)
target_compile_options(_native PRIVATE ${options})

# The same sources, once for each instruction set. module.cpp chooses among them at run time.
function(add_instruction_set isa)
  add_library(${isa} OBJECT passes.cpp spatial_passes.cpp)
  target_include_directories(${isa} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(${isa} PRIVATE ISA=${isa})
  target_compile_options(${isa} PRIVATE ${options} ${ARGN})
  target_link_libraries(_native PRIVATE ${isa})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma
                      -mprefer-vector-width=512)
endif()

install(TARGETS _native LIBRARY DESTINATION fcmseg/backends)
