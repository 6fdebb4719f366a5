// Each program here runs one of its cases, with or without the fault: PROGRAM CASE faulty|mended [STEPS]
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) ((call) == 0 ? (void)0 : (fprintf(stderr, "%s failed\n", #call), exit(1)))

struct Case {
  const char* name;
  void (*step)(int step, bool faulty);
};

// The list ends in a case with no name.
static int run_case(const struct Case* cases, int count, char** words) {
  for (; count > 2 && cases->name != NULL; ++cases) {
    if (strcmp(cases->name, words[1]) != 0) continue;
    const long steps = count > 3 ? strtol(words[3], NULL, 10) : 2000;
    for (int step = 0; step < steps; ++step) cases->step(step, strcmp(words[2], "faulty") == 0);
    return 0;
  }
  fprintf(stderr, "no such case\n");
  return 1;
}
