// The stand-in NVRTC. It hands a program's file to compiler.py, which COMMAND starts.
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

namespace {

constexpr int success = 0, compilation_failed = 6;

struct Program {
  std::string file, cubin, log;
};

std::string shell_word(const std::string& word) {
  std::string text = " '";
  for (const char letter : word) text += letter == '\'' ? "'\\''" : std::string(1, letter);
  return text + "'";
}

std::string contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

extern "C" {

int nvrtcCreateProgram(Program** program, const char*, const char* file, int, void*, void*) {
  *program = new Program{file, "", ""};
  return success;
}

int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return success;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  std::string folder = std::filesystem::temp_directory_path() / "standin-XXXXXX";
  if (!mkdtemp(folder.data())) return compilation_failed;
  std::string command = COMMAND + shell_word(program->file) + shell_word(folder + "/cubin");
  for (int i = 0; i < count; ++i) command += shell_word(options[i]);
  const int status = std::system((command + " 2>" + shell_word(folder + "/log")).c_str());
  program->cubin = contents(folder + "/cubin");
  program->log = contents(folder + "/log");
  std::filesystem::remove_all(folder);
  return status == 0 ? success : compilation_failed;
}

#define PART(Name, member)                                   \
  int nvrtcGet##Name##Size(Program* program, size_t* size) { \
    *size = program->member.size();                          \
    return success;                                          \
  }                                                          \
  int nvrtcGet##Name(Program* program, char* part) {         \
    program->member.copy(part, std::string::npos);           \
    return success;                                          \
  }

PART(CUBIN, cubin)
PART(ProgramLog, log)

}  // extern "C"
