SECTIONS { .text.start : { *(.text.main) } } INSERT BEFORE .text;
