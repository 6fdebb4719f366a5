/* What a wheel puts on the path as `caulk`. It becomes the real command, which lies in the package.
 *
 * It is no Python script, since Python changes signal dispositions and the environment as it starts, and
 * `caulk audit` would pass those on to the program that it runs.
 */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { kCannotRun = 126, kNotFound = 127 };

/* Where installers put packages, from where they put scripts. The last is for `pip install --target`. */
static const char* const kPackageFolders[] = {
    "../lib/" CAULK_PYTHON_NAME "/site-packages",
    "../lib64/" CAULK_PYTHON_NAME "/site-packages",
    "../lib/" CAULK_PYTHON_NAME "/dist-packages",
    "..",
};

int main(int argc, char** argv) {
  (void)argc;
  char folder[PATH_MAX] = {0};
  char* name = readlink("/proc/self/exe", folder, sizeof(folder) - 1) > 0 ? strrchr(folder, '/') : NULL;
  if (name == NULL) {
    perror("caulk: cannot read /proc/self/exe");
    return kCannotRun;
  }
  *name = '\0';

  for (size_t i = 0; i < sizeof(kPackageFolders) / sizeof(*kPackageFolders); ++i) {
    char command[2 * PATH_MAX];
    snprintf(command, sizeof(command), "%s/%s/caulk/bin/caulk", folder, kPackageFolders[i]);
    execv(command, argv);
    if (errno != ENOENT && errno != ENOTDIR) {
      fprintf(stderr, "caulk: cannot run %s: %s\n", command, strerror(errno));
      return kCannotRun;
    }
  }
  fprintf(stderr, "caulk: the Python package is not in %s/%s. Run bin/caulk in the package's own folder\n",
          folder, kPackageFolders[0]);
  return kNotFound;
}
