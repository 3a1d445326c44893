// SPDX-License-Identifier: GPL-2.0-only
/* The kernel's own rings. One allocation holds a ring's pages and then its page list. */
#include "stand_in.h"

static size_t allocation_size(u32 pages)
{
	return pages * (QED_CHAIN_PAGE_SIZE + sizeof(__le64));
}

int chain_alloc(struct qed_dev *card, struct qed_chain *chain, struct qed_chain_init_params *params)
{
	u32 per_page = QED_CHAIN_PAGE_SIZE / params->elem_size;
	u32 pages = DIV_ROUND_UP(params->num_elems, per_page), page;
	size_t ring_size = pages * QED_CHAIN_PAGE_SIZE;
	struct addr_tbl_entry *entries;
	dma_addr_t address;
	void *memory;

	if (params->mode != QED_CHAIN_MODE_PBL)
		return -EOPNOTSUPP;
	entries = kcalloc(pages, sizeof(*entries), GFP_KERNEL);
	if (!entries)
		return -ENOMEM;
	memory = dma_alloc_coherent(&card->pci->dev, allocation_size(pages), &address, GFP_KERNEL);
	if (!memory) {
		kfree(entries);
		return -ENOMEM;
	}
	*chain = (struct qed_chain){
		.mode = params->mode, .cnt_type = params->cnt_type,
		.intended_use = params->intended_use, .elem_size = params->elem_size,
		.elem_per_page = per_page, .usable_per_page = per_page,
		.elem_per_page_mask = per_page - 1,
		.page_size = QED_CHAIN_PAGE_SIZE, .page_cnt = pages,
		.size = pages * per_page, .capacity = pages * per_page,
		.p_virt_addr = memory, .p_phys_addr = address, .pbl.pp_addr_tbl = entries,
		.pbl_sp = { .table_virt = memory + ring_size, .table_phys = address + ring_size },
	};
	/* An iWARP QP has its page lists before it has its rings. */
	if (params->ext_pbl_virt) {
		chain->pbl_sp.table_virt = params->ext_pbl_virt;
		chain->pbl_sp.table_phys = params->ext_pbl_phys;
	}
	for (page = 0; page < pages; page++) {
		entries[page].virt_addr = memory + page * QED_CHAIN_PAGE_SIZE;
		chain->pbl_sp.table_virt[page] = cpu_to_le64(address + page * QED_CHAIN_PAGE_SIZE);
	}
	qed_chain_reset(chain);
	return 0;
}

/* qedr also frees chains that it never allocated. */
void chain_free(struct qed_dev *card, struct qed_chain *chain)
{
	if (!chain->p_virt_addr)
		return;
	dma_free_coherent(&card->pci->dev, allocation_size(chain->page_cnt), chain->p_virt_addr,
			  chain->p_phys_addr);
	kfree(chain->pbl.pp_addr_tbl);
	chain->p_virt_addr = NULL;
}
