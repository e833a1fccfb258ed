<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
<object type="Machine" os_index="0" allowed_cpuset="0x1" allowed_nodeset="0x1" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
<object type="NUMANode" os_index="0" local_memory="1024" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
<object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-11]">
<object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0302 [10de:20b0] [0000:0000] a1">
<object type="OSDev" name="nvml0" osdev_type="1"><info name="NVIDIAUUID" value="GPU-10"/></object>
</object>
<object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0302 [10de:20b0] [0000:0000] a1"/>
</object>
</object>
</topology>
