// llvmpipe counts the turns of all of a work-item's loops, and after 65,535 ends each loop at its first turn, without
// a word. So the kernel is called from here, where one more loop shows whether that has happened.

kernel void with_whole_loops(PARAMETERS) {
    INNER_KERNEL(ARGUMENTS);
    int turns = 0;
    for (int n = TWO; n > 0; n = n * n / 4) ++turns;
    if (turns < 2) REPORT(CUT_SHORT);
}
